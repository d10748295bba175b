package adapt

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The adapters' tests have the other routes. The oldest gin that they run on lacks this one.
func TestAnEscapedColonInGinIsLiteral(t *testing.T) {
	for _, path := range []string{`/users\:batch/:id`, "/users:batch/:id"} {
		assert.Equal(t, "GET /users:batch/{id}", GinRoute("GET", path, func(name string) bool { return name == "id" }))
	}
}
