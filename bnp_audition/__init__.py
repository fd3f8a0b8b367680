"""Robot audition with a microphone array. The public calls are in `bnp_audition.api`."""

import pkgutil

# colcon generates `bnp_audition.msg` in the install space. This makes it importable from a source tree too.
__path__ = pkgutil.extend_path(__path__, __name__)

__version__ = "0.1.0"
