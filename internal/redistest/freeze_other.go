//go:build !unix

package redistest

// Freeze skips the test, since it needs SIGSTOP.
func (s *Server) Freeze() { s.t.Skipf("needs SIGSTOP") }

// Thaw is never reached.
func (s *Server) Thaw() {}
