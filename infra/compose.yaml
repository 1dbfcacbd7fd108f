# Ray, MLflow, PostgreSQL and S3 on one machine. docs/cluster.md shows how to start it.
name: cineloop

x-image: &image
  image: cineloop:compose
  pull_policy: never
  init: true
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: cineloop
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run infra/make-secrets}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-node: &node
  <<: *image
  shm_size: 2gb
  environment:
    <<: *s3-client
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run infra/make-secrets}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?run infra/make-secrets}
    CINELOOP_ID_KEY: ${CINELOOP_ID_KEY:?run infra/make-secrets}
    CINELOOP_STORAGE: s3://cineloop/runs
  volumes:
    - home:/home/cineloop/.cineloop  # ledgers, reports and the sweeps' journal
    - ${ECHO_FILES:?set it to the folder of your echo files}:/source:ro

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/make-secrets}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed, server]
    # Only the S3 gateway asks for a key, so the other parts stay on the container's loopback.
    command: [
      -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false, -master.volumeSizeLimitMB=1024,
      -volume.max=0, -s3, -s3.ip.bind=0.0.0.0, -s3.port=8333, -s3.port.iceberg=0,
    ]
    environment: *s3-keys
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]

  bucket:
    <<: *image
    pull_policy: build
    build:
      context: ..
      dockerfile: infra/Dockerfile
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    restart: "no"
    environment:
      <<: *s3-client
      AWS_MAX_ATTEMPTS: "10"  # while the server starts
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "cineloop" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="cineloop")
    depends_on: [s3]

  mlflow:
    <<: *image
    working_dir: /home/cineloop/mlflow  # where it keeps its users
    command: [
      mlflow, server, --app-name=basic-auth, --host=0.0.0.0, --workers=2,
      "--allowed-hosts=mlflow:*,127.0.0.1:*,localhost:*",
      "--backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow",
      "--artifacts-destination=s3://cineloop/mlflow",
    ]
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?run infra/make-secrets}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?run infra/make-secrets}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?run infra/make-secrets}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [mlflow:/home/cineloop/mlflow]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  head:
    <<: *node
    # It takes no work, or each of the machine's cores would be counted twice.
    command: [ray, start, --head, --block, --port=6379, --num-cpus=0, --dashboard-host=0.0.0.0]
    ports: ["127.0.0.1:8265:8265"]
    depends_on: [mlflow]

  worker:
    <<: *node
    command: [ray, start, --block, "--address=head:6379"]
    depends_on: [head]

volumes:
  home:
  mlflow:
  postgres:
  s3:
