# This image has not been built or run. From the checkout: docker build -f launch/docker/cpu.Dockerfile .
FROM python:3.11-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends \
    g++ iproute2 openssh-client openssh-server && \
    rm -rf /var/lib/apt/lists/* && mkdir -p /run/sshd
COPY . /opt/tf-examples
RUN /opt/tf-examples/launch/env.sh cpu /opt/env
ENV PATH=/opt/env/bin:$PATH
# mpirun starts its daemons through sshd, which does not pass on the image's PATH.
RUN echo "SetEnv PATH=$PATH" >/etc/ssh/sshd_config.d/path.conf
RUN tf-examples install horovod
