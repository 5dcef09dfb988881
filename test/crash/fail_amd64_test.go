package crash_test

import "golang.org/x/sys/unix"

// failCall makes the system call that thread is about to make return errno instead.
func failCall(thread int, errno unix.Errno) error {
	var registers unix.PtraceRegs
	if err := unix.PtraceGetRegs(thread, &registers); err != nil {
		return err
	}
	// The kernel passes over call -1, and leaves the result as it finds it.
	registers.Orig_rax, registers.Rax = ^uint64(0), -uint64(errno)
	return unix.PtraceSetRegs(thread, &registers)
}
