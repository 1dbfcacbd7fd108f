# Trains on the cluster of cluster.yaml. Set the image and the dataset to your own.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cineloop-fixmatch
spec:
  entrypoint: jobs/fixmatch.py --data s3://cineloop/dataset --workers 2
  clusterSelector:
    ray.io/cluster: cineloop
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/name: cineloop-submitter}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: submitter
          image: cineloop:cuda
          env:
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: cineloop, key: auth_token}
          resources:
            limits: {cpu: "1", memory: 1Gi}
