# One sound source. Angles are in radians and follow REP-103. An unknown value is NaN.

uint32 id                   # starts at 1 and is never reused
float32 azimuth             # counterclockwise from the x axis, above -pi and up to pi
float32 elevation           # positive above the x-y plane
float32 probability         # probability that the source is active
bool active                 # false during a pause, while the id is retained
float32 azimuth_std         # standard deviation of azimuth
float32 elevation_std       # standard deviation of elevation
float32 level_db            # level at the array, in dB relative to full scale
float32 speech_probability  # probability that the source is speech
bool mirror_ambiguous       # the array cannot distinguish this direction from its mirror image
