/* The least that any sampler must do: runs a command with a sampling event and a ring on each CPU.
 */
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int watch(pid_t child, int cpu)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.sample_period = 1000000,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
		.disabled = 1,
		.inherit = 1,
		.mmap = 1,
		.comm = 1,
		.enable_on_exec = 1,
	};
	int fd = (int)syscall(SYS_perf_event_open, &attr, child, cpu, -1, 0);

	return mmap(NULL, (size_t)129 * getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) !=
	       MAP_FAILED;
}

int main(int argc, char **argv)
{
	int gate[2], status = 1;
	pid_t child;
	char byte;

	if (argc < 2 || pipe(gate) != 0 || (child = fork()) < 0)
		return 1;
	if (!child) {
		close(gate[1]);
		if (read(gate[0], &byte, 1) == 1)
			execvp(argv[1], argv + 1);
		return 127;
	}
	for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
		if (!watch(child, cpu))
			return 1;
	return write(gate[1], "", 1) != 1 || wait(&status) < 0 || status;
}
