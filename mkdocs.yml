site_name: nodetide
site_dir: dist/manual
strict: true
hooks: [infra/manual/reference.py]
# The built manual opens from a folder, and fetches nothing. Its search needs a web server.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [manual.css]
plugins: [search]
markdown_extensions:
  - toc: {permalink: true}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - try.md
  - Prepare:
      - prepare/install.md
      - prepare/account.md
      - prepare/image.md
      - prepare/boot-scripts.md
      - prepare/acceptance.md
  - Deploy:
      - AWS: deploy/aws.md
      - Azure: deploy/azure.md
  - Run a first job:
      - Slurm: first-job/slurm.md
      - HTCondor: first-job/htcondor.md
      - LSF: first-job/lsf.md
      - Symphony: first-job/symphony.md
      - HPC Pack: first-job/hpcpack.md
  - Operate:
      - operate/capacity.md
      - operate/regions.md
      - scaling.md
      - operate/spending.md
      - operate/costs.md
      - operate/replay.md
      - operate/templates.md
      - operate/new-image.md
      - operate/monitoring.md
      - operate/applications.md
      - move.md
      - troubleshoot.md
      - runbook.md
      - upgrade.md
  - Reference:
      - reference/templates.md
      - reference/keys.md
      - reference/cli.md
      - reference/commands.md
      - reference/json.md
      - reference/python.md
      - reference/ending.md
      - reference/local.md
      - Schedulers:
          - reference/agent.md
          - reference/slurm.md
          - reference/htcondor.md
          - reference/hostfactory.md
          - reference/hpcpack.md
      - Providers:
          - reference/providers.md
          - reference/ec2.md
          - reference/azure-vm.md
          - reference/cyclecloud.md
          - reference/libcloud.md
          - reference/batch-site.md
  - What to rely on:
      - guarantees.md
      - tested.md
  - For contributors:
      - architecture.md
      - performance.md
      - internals/providers.md
