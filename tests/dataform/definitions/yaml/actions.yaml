actions:
  - table:
      filename: regions.sql
      tags: [static]
      clusterBy: [region]
  - incrementalTable:
      name: region_log
      filename: regions.sql
      dataset: logs
      dependencyTargets:
        - name: regions
  - declaration:
      name: outside
      dataset: raw
  - notebook:
      filename: explore.ipynb
