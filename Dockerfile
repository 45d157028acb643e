# docker build -t tdamci .                            everything but FSL, with GPU support
# docker build -t tdamci --build-arg TORCH=cpu .      smaller, with PyTorch's CPU build
# docker build -t tdamci:fsl --target fsl .           with FSL (non-commercial use) as the engine
# Behind a proxy with its own certificates, add: --secret id=certificates,src=BUNDLE
ARG BASE_IMAGE=python:3.14-slim-bookworm

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/tdamci
ENV PATH=/opt/tdamci/bin:$PATH \
    LANG=C.UTF-8 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONNOUSERSITE=1 \
    TDAMCI_PORTABLE_KERNELS=1


# Export the pins from the lock file, and build the wheel.
FROM base AS build
ARG PIP_INDEX_URL
WORKDIR /source
COPY constraints.txt .
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi \
    && pip install --constraint constraints.txt hatchling uv
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY tdamci_bids tdamci_bids
RUN uv export --quiet --frozen --no-emit-project --no-hashes --no-annotate --no-header -o all.txt \
    && pattern='^(torch==|triton==|nvidia-|cuda-)' \
    && grep -E "$pattern" all.txt > torch.txt \
    && grep -Ev "$pattern" all.txt > libraries.txt \
    && hatchling build --target wheel


# These layers are rebuilt only when a pin changes.
FROM base AS dependencies
ARG PIP_INDEX_URL
# pypi, or the name of a build in PyTorch's own index, such as cpu.
ARG TORCH=pypi
COPY containers/install_torch.sh /opt/build/
COPY --from=build /source/torch.txt /opt/build/
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi \
    && build=${TORCH#pypi} \
    && sh /opt/build/install_torch.sh /opt/build/torch.txt \
        "${build:+https://download.pytorch.org/whl/$build}" \
    && cd /opt/tdamci/lib/python3*/site-packages \
    && rm -rf torch/include torch/test torch/bin/test_*
COPY --from=build /source/libraries.txt /opt/build/
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi \
    && pip install --no-deps --requirement /opt/build/libraries.txt \
    && cd /opt/tdamci/lib/python3*/site-packages \
    && rm -rf */tests scipy/*/tests sklearn/*/tests \
    && find /opt/tdamci ! -perm -a+r -exec chmod a+rX {} +


FROM dependencies AS runtime
COPY --from=build /source/dist /opt/build/
COPY containers/compile_kernels.py /opt/build/
RUN pip install --no-deps --no-index /opt/build/*.whl \
    && python /opt/build/compile_kernels.py \
    && rm -rf /opt/build /root/.cache
LABEL org.opencontainers.image.title="tdamci" \
      org.opencontainers.image.description="Persistent homology of resting-state fMRI, as a BIDS App" \
      org.opencontainers.image.version="0.2.0" \
      org.opencontainers.image.licenses="MIT"
ENTRYPOINT ["tdamci"]
CMD ["--help"]


FROM runtime AS fsl
ARG MICROMAMBA=2.3.3-0
ARG FSL_CHANNEL=https://fsl.fmrib.ox.ac.uk/fsldownloads/fslconda/public/
COPY containers/fsl-packages.txt /tmp/
# The packages come from FSL 6's channel; sidecars name them by that series and FLIRT's version.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bc bzip2 ca-certificates curl dc \
    && platform="linux-$(uname -m | sed s/x86_64/64/)" \
    && curl -fsSL "https://conda.anaconda.org/conda-forge/${platform}/micromamba-${MICROMAMBA}.tar.bz2" \
        | tar -xjC /tmp bin/micromamba \
    && /tmp/bin/micromamba create -y -r /tmp/mamba -p /opt/fsl -c "${FSL_CHANNEL}" -c conda-forge \
        -f /tmp/fsl-packages.txt \
    && echo "6.0 ($(grep fsl-flirt= /tmp/fsl-packages.txt))" > /opt/fsl/etc/fslversion \
    && rm -rf /tmp/* /var/lib/apt/lists/*
ENV FSLDIR=/opt/fsl TDAMCI_ENGINE=fsl
LABEL org.opencontainers.image.licenses="MIT AND LicenseRef-FSL"


# The last stage is the default.
FROM runtime
