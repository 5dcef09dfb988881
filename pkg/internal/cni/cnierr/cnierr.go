// Package cnierr gives errors their CNI code and their form on the wire.
package cnierr

import (
	"errors"
	"fmt"

	"github.com/containernetworking/cni/pkg/types"
)

// The codes that Backstop itself gives.
const (
	Version          = types.ErrIncompatibleCNIVersion
	UnknownContainer = types.ErrUnknownContainer
	Environment      = types.ErrInvalidEnvironmentVariables
	IO               = types.ErrIOFailure
	Decoding         = types.ErrDecodingFailure
	Config           = types.ErrInvalidNetworkConfig
	Namespace        = types.ErrInvalidNetNS
	TryAgain         = types.ErrTryAgainLater
	Internal         = types.ErrInternal

	NotAvailable        uint = 50
	LimitedConnectivity uint = 51
)

type coded struct {
	code uint
	err  error
}

func (e *coded) Error() string { return e.err.Error() }
func (e *coded) Unwrap() error { return e.err }

// New formats an error, as fmt.Errorf does, that reaches the runtime with code.
func New(code uint, format string, args ...any) error {
	return &coded{code: code, err: fmt.Errorf(format, args...)}
}

// Wire returns err as the runtime gets it. The outermost code wins. A
// provider's own error passes unchanged unless something wrapped it, and then
// keeps its code.
func Wire(err error) *types.Error {
	var (
		own      *coded
		provider *types.Error
	)
	switch {
	case errors.As(err, &own):
		return types.NewError(own.code, err.Error(), "")
	case !errors.As(err, &provider):
		return types.NewError(Internal, err.Error(), "")
	case provider.Error() == err.Error():
		return provider
	}
	return types.NewError(provider.Code, err.Error(), "")
}
