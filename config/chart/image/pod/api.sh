# shellcheck shell=sh
# The way from the pod to the API server.
set -eu

case $KUBERNETES_SERVICE_HOST in
  *:*) api_host="[$KUBERNETES_SERVICE_HOST]" ;;
  *) api_host=$KUBERNETES_SERVICE_HOST ;;
esac

# ask_api PATH CURL_OPTION...
# The token goes through a pipe, since all on the node can read a command line.
ask_api() {
  url=https://$api_host:$KUBERNETES_SERVICE_PORT$1
  shift
  curl --silent --show-error --fail-with-body --max-time 50 --cacert /api/ca.crt \
    --header @/dev/fd/3 "$@" "$url" 3<<EOF
Authorization: Bearer $(cat /api/token)
EOF
}
