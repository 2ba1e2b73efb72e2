name: pricing-run
groups:
  - name: master
    template: head
    total: 1
    ports: [7077/tcp]
  - name: worker
    template: cruncher
    total: 3
    essential: 2
    startOrder: 1
    environment:
      MASTER: "{dns_name#master0}"
