//go:build unix

package redistest

import "syscall"

// Freeze stops the process, whose sockets stay open and silent.
func (s *Server) Freeze() { check(s.t, s.cmd.Process.Signal(syscall.SIGSTOP)) }

// Thaw lets a frozen process go on.
func (s *Server) Thaw() { check(s.t, s.cmd.Process.Signal(syscall.SIGCONT)) }
