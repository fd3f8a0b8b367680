# Every parameter has a default; `ros2 param describe` prints its description and range.
# To override values, edit a copy of this file and pass it as params_file.
/**/stereo_doa:
  ros__parameters:
    method: auto  # or kde, hough, gcc or duet, on a sliding window of stereo.window_s seconds
