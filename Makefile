RUN := tools/in-environment
# The environment depends on which ROS 2 release is sourced.
ENVIRONMENT := .venv/ready-$(or $(ROS_DISTRO),wheels)

.PHONY: demo test test-wheel lint build benchmarks clean

demo: build
	$(RUN) bnp-audition demo

test: lint build
	$(RUN) python -m pytest

test-wheel: $(ENVIRONMENT)
	tools/test-wheel

lint: $(ENVIRONMENT)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy

build: $(ENVIRONMENT)
	@if $(RUN) python -c "import rclpy" 2>/dev/null; then \
		$(RUN) python -m colcon build --cmake-args -DPython3_EXECUTABLE="$(CURDIR)/.venv/bin/python"; \
	fi
	@$(RUN) python -m compileall -q bnp_audition $(wildcard install)

# SPEECH is the directory of speech recordings. ONLY lists the benchmarks to run; by default all of them run.
benchmarks: build
	$(RUN) uv pip install --quiet -e ".[benchmarks]"
	$(RUN) python -m benchmarks $(if $(SPEECH),--speech "$(SPEECH)") $(ONLY)

$(ENVIRONMENT): .python-version pyproject.toml setup.py requirements-robot.txt tools/ros-wheels.txt tools/make-environment
	tools/make-environment
	@touch $@

clean:
	rm -rf .venv build install log
