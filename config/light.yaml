# Reduces the separator's CPU load on a single-board computer. Pass this file to mobile_robot.launch.py as params_file.
/**/separator:
  ros__parameters:
    relearn_s: 0.256
    high_hz: 4000.0
