// Package systemd gives installers the unit file that lies beside it.
package systemd

// AgentUnit is the text of backstop-agent.service.
var AgentUnit string
