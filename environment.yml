# Run from the project's folder: conda env create -f environment.yml
name: precision-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.15
  - pip
  - pip:
      - .
