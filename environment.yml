# Keep in step with pyproject.toml; tests/test_packaging.py compares the two.
name: cctlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch>=2.9
  - torchvision>=0.24
  - timm>=1.0.22
  - huggingface_hub>=0.30
  - safetensors>=0.5
  - numpy>=2.0
  - pandas>=2.2
  - scipy>=1.13
  - scikit-learn>=1.5
  - matplotlib-base>=3.9
  - pillow>=11
  - pydantic>=2.9
  - pyyaml>=6
  - filelock>=3.16
  - platformdirs>=4
  - pooch>=1.8
  - tqdm>=4.66
  - ipywidgets>=8.1
  - ipykernel>=6.29
  - nbformat>=5.10
  - papermill>=2.6
  - jupyterlab>=4.2
  - hatchling>=1.25
  - editables>=0.5
  - pytest>=8
  - nbval>=0.11
  - hypothesis>=6.100
  - ruff>=0.8
  - mypy>=1.13
  - types-pyyaml>=6
