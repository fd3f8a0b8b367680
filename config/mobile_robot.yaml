# Every parameter has a default; `ros2 param describe` prints its description and range.
# To override values, edit a copy of this file and pass it as params_file.
/**/tracker:
  ros__parameters:
    method: auto
    exclude_deg: ""  # azimuth ranges to ignore, such as "150,-150" for a fan behind the array

/**/separator:
  ros__parameters:
    method: auto
    noise_directions_deg: "0,-90"  # azimuth and elevation of the wheel noise, directly below the array
    ranges_deg: ""  # azimuth ranges for the samplers, such as "0,180,180,360" for one source on each side
