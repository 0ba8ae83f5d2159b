"""`toroid-bench`: race pipelines, schedules, options and peers on the same programs."""
