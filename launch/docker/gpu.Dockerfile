# This image has not been built or run. From the checkout: docker build -f launch/docker/gpu.Dockerfile .
# CUDA comes with the pinned wheels, and the driver from the host.
FROM python:3.11-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends \
    g++ iproute2 openssh-client openssh-server && \
    rm -rf /var/lib/apt/lists/* && mkdir -p /run/sshd
COPY . /opt/tf-examples
RUN /opt/tf-examples/launch/env.sh gpu /opt/env
ENV PATH=/opt/env/bin:$PATH
# mpirun starts its daemons through sshd, which does not pass on the image's PATH.
RUN echo "SetEnv PATH=$PATH" >/etc/ssh/sshd_config.d/path.conf
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
