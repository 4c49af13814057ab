# This image has not been built or run. From the checkout: docker build -f launch/docker/hpu.Dockerfile .
# Add --build-arg BASE=IMAGE: Habana's Ubuntu 22.04 image with SynapseAI 1.14.0, which also brings Open MPI.
ARG BASE
FROM ${BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends \
    g++ iproute2 openssh-client openssh-server python3.10-venv && \
    rm -rf /var/lib/apt/lists/* && mkdir -p /run/sshd
COPY . /opt/tf-examples
RUN /opt/tf-examples/launch/env.sh hpu /opt/env
ENV PATH=/opt/env/bin:$PATH
# mpirun starts its daemons through sshd, which does not pass on the image's PATH.
RUN echo "SetEnv PATH=$PATH" >/etc/ssh/sshd_config.d/path.conf
