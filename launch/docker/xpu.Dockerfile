# This image has not been built or run. From the checkout: docker build -f launch/docker/xpu.Dockerfile .
# Debian's Level Zero driver may be too old for your card; Intel publishes newer ones.
FROM python:3.11-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends \
    g++ intel-opencl-icd iproute2 libze1 openssh-client openssh-server && \
    rm -rf /var/lib/apt/lists/* && mkdir -p /run/sshd
COPY . /opt/tf-examples
RUN /opt/tf-examples/launch/env.sh xpu /opt/env
ENV PATH=/opt/env/bin:$PATH
# mpirun starts its daemons through sshd, which does not pass on the image's PATH.
RUN echo "SetEnv PATH=$PATH" >/etc/ssh/sshd_config.d/path.conf
ENV LD_LIBRARY_PATH=/opt/env/lib OCL_ICD_FILENAMES=/opt/env/lib/libintelocl.so
