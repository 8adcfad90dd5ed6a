# For --web.config.file. Relative paths start at this file's folder.
tls_server_config:
  cert_file: server.crt
  key_file: server.key
  # client_auth_type: RequireAndVerifyClientCert
  # client_ca_file: clients.crt

# `htpasswd -nBC 10 prometheus` makes a hash.
# basic_auth_users:
#   prometheus: HASH
