# Every parameter has a default; `ros2 param describe` prints its description and range.
# To override values, edit a copy of this file and pass it as params_file.
/**/tracker:
  ros__parameters:
    method: auto
    exclude_deg: ""  # azimuth ranges to ignore, such as "150,-150" for a fan behind the array
