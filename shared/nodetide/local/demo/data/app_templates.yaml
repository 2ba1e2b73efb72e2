templates:
  - templateId: head
    maxNumber: 2
    attributes: {type: X86_64, ncpus: 1, nram: 8192}
    imageId: ami-0a1b2c3d4e5f60718
    vmType: m5.large
    subnetId: subnet-0a1b2c3d4e5f60001
  - templateId: cruncher
    maxNumber: 10
    attributes: {type: X86_64, ncpus: 2, nram: 32768}
    imageId: ami-0a1b2c3d4e5f60718
    vmType: r5.xlarge
    subnetId: subnet-0a1b2c3d4e5f60001
