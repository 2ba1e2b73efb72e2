budgets:
  - {name: site, limit: 20000, period: month}
  - {name: physics, account: physics, limit: 35, period: month, alertAt: [80%, 100%]}
templates:
  - templateId: large
    maxNumber: 20
    price: 10
    imageId: ami-0a1b2c3d4e5f60718
    vmType: c5.2xlarge
    subnetId: subnet-0a1b2c3d4e5f60001
    securityGroupIds: [sg-0a1b2c3d4e5f60718]
