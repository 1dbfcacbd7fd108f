"""A label of a whole study or patient, such as aortic stenosis."""
