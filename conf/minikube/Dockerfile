# minikube's base image with Backstop and its agent built in. In an unpacked
# release for the node's architecture:
#
#   ./backstopctl install --distro minikube --root files --with-agent
#   docker build -f conf/minikube/Dockerfile --build-arg BASE=YOUR_BASE_IMAGE -t kicbase-backstop .
#
# `minikube start --help` shows the stock image under --base-image.
ARG BASE
FROM ${BASE}
COPY files/ /
