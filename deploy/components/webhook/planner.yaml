apiVersion: apps/v1
kind: Deployment
metadata:
  name: probe-planner
spec:
  template:
    spec:
      containers:
        - name: probe-planner
          env:
            - {name: READYLINE_WEBHOOK_LISTEN, value: "0.0.0.0:7474"}
            - {name: READYLINE_WEBHOOK_CERT, value: /etc/readyline/webhook/tls.crt}
            - {name: READYLINE_WEBHOOK_KEY, value: /etc/readyline/webhook/tls.key}
            - name: READYLINE_WEBHOOK_OWN_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - name: webhook
              containerPort: 7474
          volumeMounts:
            - {name: webhook, mountPath: /etc/readyline/webhook, readOnly: true}
      volumes:
        - name: webhook
          secret: {secretName: readyline-webhook-tls}
