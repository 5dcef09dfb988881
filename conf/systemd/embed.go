// Package systemd gives installers the unit file that lies beside it.
package systemd

import _ "embed"

// AgentUnit is the text of backstop-agent.service.
//
//go:embed backstop-agent.service
var AgentUnit string
