# The agent's settings. docs/configuration.md lists every key, and docs/deployment.md those that a reload applies.
# Check this file with: hexling serve --config /etc/hexling/hexling.yaml --check
# Paths start from this folder, and the user hexling must be able to read them.

# Without a broker, MQTT is off. In its place, mqtt.embedded_port starts one on 127.0.0.1, open to every local user.
#broker: mqtts://broker.example.com:8883
#mqtt:
#  username: board-1
#  password_file: mqtt-password
#  ca_file: ca.pem

# The default id is the SoC's serial number, so that one image suits every board.
#device_id: board-1
#groups: [lab]

# Serves until a model is pushed. A name is fetched at the first start; a board that is offline needs a path.
#model: /var/lib/hexling/model.gguf

# Without a key, pushed models and commands are refused. `hexling keygen` makes one.
#trust_key_files: [fleet.pub]

# With a root key, `hexling trust push` sets the keys from afar, and settings and the agent itself can be rolled out.
#root_key_file: root.pub
