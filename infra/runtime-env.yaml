# Sends this checkout's code to nodes that already have its dependencies. From the top of the checkout:
#   ray job submit --runtime-env infra/runtime-env.yaml -- python fixmatch.py --data s3://BUCKET/DATASET --workers 2
# Put no secret here: Ray shows a job's runtime environment in its dashboard and logs.
working_dir: jobs
py_modules: [platform/cineloop]
excludes: [__pycache__]
