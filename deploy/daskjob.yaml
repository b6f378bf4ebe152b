# Needs the Dask operator, the image of deploy/Dockerfile, and a ReadWriteMany claim named dtucker-data.
#
#   kubectl apply -f deploy/daskjob.yaml
#
# Whoever reaches a scheduler can run code, so only the job's own pods may connect to each other.
# The cluster's network plugin must enforce policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dtucker
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: dtucker
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: dtucker
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dtucker
spec:
  job:
    spec:
      # OnFailure would restart bad input for ever, so the container's command decides what to try again.
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      containers:
        - name: job
          image: &image dtucker:latest
          imagePullPolicy: IfNotPresent
          # Every try resumes from the checkpoint. Status 2 is bad input, which another try cannot mend.
          command:
            - bash
            - -c
            - |
              trap 'stopped=1; kill -TERM $driver' TERM
              for pause in 0 1 10 30 60 120 300 300 300 300; do
                sleep $pause
                [[ $stopped ]] && break
                "$@" &
                driver=$!
                # A trapped signal ends `wait` early, with the driver still saving.
                while wait $driver; status=$?; ((status > 128)) && kill -0 $driver 2>/dev/null; do :; done
                [[ $status == [02] || $stopped ]] && break
              done
              exit ${status:-75}
            - job
          env:
            # The scheduler's pod may start long after this one.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 30m}
          # The operator sets DASK_SCHEDULER_ADDRESS, here and for the workers.
          args:
            [dtucker, complete, /data/in.zarr, /data/out.zarr, --checkpoint, /data/checkpoint,
             --scheduler, $(DASK_SCHEDULER_ADDRESS)]
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
      volumes: &volumes
        - name: data
          persistentVolumeClaim:
            claimName: dtucker-data
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: worker
              image: *image
              imagePullPolicy: IfNotPresent
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GB]
              resources:
                requests: {cpu: "1", memory: 2560Mi}
                limits: {memory: 2560Mi}
              volumeMounts: *mounts
          volumes: *volumes
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              imagePullPolicy: IfNotPresent
              args: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              volumeMounts: *mounts
          volumes: *volumes
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dtucker
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
