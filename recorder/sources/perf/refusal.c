#include "recorder/sources/perf/refusal.h"

#include <errno.h>
#include <sys/prctl.h>

#include "recorder/sources/perf/events.h"

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"

static void explain_denial(int error, const struct event *event, struct error *err)
{
	long paranoid = 0;

	read_number(PARANOID, &paranoid);
	if (event && event->no_user && paranoid > 1)
		error_set(
			err,
			"%s samples the kernel, which kernel.perf_event_paranoid=%ld forbids; run as "
			"root, or after 'sudo sysctl kernel.perf_event_paranoid=1'",
			event->name, paranoid);
	else if (error == EACCES && paranoid > 2)
		error_set(
			err,
			"kernel.perf_event_paranoid=%ld forbids perf events; run as root, or after "
			"'sudo sysctl kernel.perf_event_paranoid=2'",
			paranoid);
	else if (prctl(PR_GET_SECCOMP) > 0)
		error_set(
			err,
			"perf_event_open is refused (%s), probably by the seccomp filter that this "
			"process runs under; start a container with '--cap-add PERFMON', or allow "
			"that call in its profile",
			strerror(error));
	else if (error == ENOSYS)
		error_set(err, "this kernel has no perf_event_open; it needs CONFIG_PERF_EVENTS");
	else if (error != EACCES && error != EPERM)
		error_set(err, "this kernel or sandbox has no perf events (perf_event_open: %s)",
			  strerror(error));
	else
		error_set(
			err,
			"perf_event_open is refused (%s) although kernel.perf_event_paranoid=%ld; "
			"a security module may forbid it, so try as root",
			strerror(error), paranoid);
}

static bool is_denial(int error)
{
	return error == EACCES || error == EPERM || error == ENOSYS;
}

bool perf_is_allowed(struct error *err)
{
	/*
	 * A thread that cannot exist: permission is checked before it is looked for, and no event
	 * is made, which for the first on a machine takes many milliseconds. Sandboxes and
	 * emulators each have an error of their own, such as gVisor's ENODEV.
	 */
	if (perf_event_open(ring_holder_attr(0), INT_MAX, -1, 0) >= 0 || errno == ESRCH ||
	    errno == EMFILE)
		return true;
	explain_denial(errno, NULL, err);
	return false;
}

void perf_explain_refusal(int error, const struct event *event, struct error *err)
{
	/* An event is opened after others that worked, so the call itself is there. */
	if (event && error == ENOSYS)
		error_set(err, "this kernel cannot copy stacks for %s; use --call-graph none",
			  event->name);
	else if (event && error == EBUSY)
		error_set(err, "cannot open %s: another program has sole use of the counters",
			  event->name);
	else if (is_denial(error))
		explain_denial(error, event, err);
	else if (event && event->kind->type != PERF_TYPE_SOFTWARE &&
		 (error == ENOENT || error == EOPNOTSUPP || error == ENODEV || error == EINVAL))
		error_set(
			err,
			"this machine has no hardware counter that can sample %s (virtual machines "
			"often have none); use cpu-clock, the default",
			event->name);
	else
		error_set(err, "cannot open %s: %s", event ? event->name : "the kernel's events",
			  strerror(error));
}
