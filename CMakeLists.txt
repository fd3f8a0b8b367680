cmake_minimum_required(VERSION 3.20)
project(bnp_audition)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/AudioFrame.msg
  msg/SourceAudio.msg
  msg/SourceDirection.msg
  msg/SourceDirectionArray.msg
  DEPENDENCIES std_msgs
)

# The Python bindings export NumPy's headers, which no dependent needs and which CMake rejects inside ./.venv.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)
install(PROGRAMS examples/transcribe.py examples/turn_to_talker.py DESTINATION lib/${PROJECT_NAME})

# The __main__ guard is required, because multiprocessing imports the script again in each worker process.
function(install_program name import_statement call destination)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/programs/${name}")
  file(GENERATE OUTPUT "${script}"
    CONTENT "#!${Python3_EXECUTABLE}\n${import_statement}\n\nif __name__ == '__main__':\n    ${call}\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE
  )
  install(PROGRAMS "${script}" DESTINATION ${destination})
endfunction()

foreach(node audio_bridge await_ready capture dereverberator player recorder separator stereo_doa tracker visualizer)
  install_program(${node} "from bnp_audition.nodes import start_node" "start_node('${node}')" lib/${PROJECT_NAME})
endforeach()
install_program(bnp-audition "from bnp_audition.cli import main" "main()" bin)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(pytest test WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" TIMEOUT 1800)
endif()

ament_export_dependencies(rosidl_default_runtime std_msgs)
ament_package()

# The interfaces generate a Python package of the same name, with an empty __init__.py that ours must replace. From
# Lyrical on, ament_package() is what installs that package, so these rules come after it.
set(python_package_directory "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}")
install(DIRECTORY bnp_audition/ DESTINATION "${python_package_directory}" PATTERN "__pycache__" EXCLUDE)
install(DIRECTORY msg/ DESTINATION "${python_package_directory}/messages/definitions")
