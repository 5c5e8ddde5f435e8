"""When a rate changed, by exact sums over every way to cut a series of counts into segments."""
