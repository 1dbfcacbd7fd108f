# Needs KubeRay 1.6 or later, and the Secret `cineloop` that docs/cluster.md describes. Set the image to your own.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cineloop
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
    secretName: cineloop  # under the key auth_token
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # the head runs the drivers, and no training
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: {runAsNonRoot: true, fsGroup: 1000}
        containers:
          - name: head
            image: cineloop:cuda
            envFrom:
              - secretRef: {name: cineloop}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: home, mountPath: /home/cineloop/.cineloop}
        volumes:
          - name: home
            persistentVolumeClaim: {claimName: cineloop-home}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: cineloop:cuda
              envFrom:
                - secretRef: {name: cineloop}
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
---
# For reports and the sweeps' journal.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cineloop-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
# Gloo and NCCL ask for no token, so only the cluster's own pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cineloop
spec:
  podSelector:
    matchLabels: {ray.io/cluster: cineloop}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: cineloop}
    - ports:
        - port: 8265
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: cineloop-submitter}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay-operator}
