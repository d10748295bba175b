package respond

import (
	"net/http"
	"strconv"
)

// grpcStatuses holds the HTTP status of each gRPC code, as google.rpc.Code documents it.
var grpcStatuses = [...]int{
	0:  http.StatusOK,
	1:  499,                            // Canceled; net/http has no name for it
	2:  http.StatusInternalServerError, // Unknown
	3:  http.StatusBadRequest,          // InvalidArgument
	4:  http.StatusGatewayTimeout,      // DeadlineExceeded
	5:  http.StatusNotFound,
	6:  http.StatusConflict,        // AlreadyExists
	7:  http.StatusForbidden,       // PermissionDenied
	8:  http.StatusTooManyRequests, // ResourceExhausted
	9:  http.StatusBadRequest,      // FailedPrecondition
	10: http.StatusConflict,        // Aborted
	11: http.StatusBadRequest,      // OutOfRange
	12: http.StatusNotImplemented,
	13: http.StatusInternalServerError,
	14: http.StatusServiceUnavailable,
	15: http.StatusInternalServerError, // DataLoss
	16: http.StatusUnauthorized,        // Unauthenticated
}

// GRPCStatus returns the HTTP status that stands for a gRPC code.
func GRPCStatus(code uint64) int {
	if code >= uint64(len(grpcStatuses)) {
		return http.StatusInternalServerError
	}
	return grpcStatuses[code]
}

// grpcStatusOf finds the gRPC code in a response's headers or trailers. gRPC and gRPC-Web
// send every error with 200, and the client chooses the protocol.
func grpcStatusOf(h http.Header) (status int, found bool) {
	for _, name := range [...]string{"Grpc-Status", http.TrailerPrefix + "Grpc-Status"} {
		if values := h[name]; len(values) > 0 {
			code, err := strconv.ParseUint(values[0], 10, 32)
			return GRPCStatus(code), err == nil
		}
	}
	return 0, false
}
