# aenv build install/code-interpreter/Dockerfile --name code-interpreter-v1 --probe 49999
ARG BASE=debian:bookworm-slim
FROM ${BASE}
USER root

# A base that has these packages builds without a network.
RUN set -e; missing=; \
    for package in python-is-python3 python3-ipykernel python3-jupyter-client python3-matplotlib python3-numpy \
        python3-pandas python3-pip python3-tornado sudo; do \
      dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"; \
    done; \
    if [ -n "$missing" ]; then \
      apt-get update; \
      DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing; \
      rm -rf /var/lib/apt/lists/*; \
    fi; \
    printf '[global]\nbreak-system-packages = true\n' > /etc/pip.conf; \
    id user >/dev/null 2>&1 || useradd --create-home --shell /bin/bash user; \
    echo 'user ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/user; \
    chmod 440 /etc/sudoers.d/user

COPY aenv_interpreter /usr/lib/python3/dist-packages/aenv_interpreter
USER user
WORKDIR /home/user
# pip installs here, and a running kernel only looks here if the folder was there when it started.
RUN mkdir -p "$(/usr/bin/python3 -m site --user-site)"
CMD ["/usr/bin/python3", "-I", "-m", "aenv_interpreter"]
