/* Does a little of what the tests in qemu probe: guest read|look|spin|mark */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

KEEP static int read_zeros(void)
{
	int fd = open("/dev/zero", O_RDONLY);
	char bytes[123];

	for (int i = 0; i < 7; i++)
		if (read(fd, bytes, sizeof(bytes)) != sizeof(bytes))
			return 1;
	return 0;
}

KEEP static int look_up(void)
{
	return access("/merged/no such file", F_OK) == 0;
}

KEEP static void mark(const long *values, long index)
{
	STAP_PROBE1(guest, element, values[index]);
}

int main(int argc, char **argv)
{
	static const long values[] = { 11, -22 };

	if (argc == 2 && strcmp(argv[1], "read") == 0)
		return read_zeros();
	if (argc == 2 && strcmp(argv[1], "look") == 0)
		return look_up();
	if (argc == 2 && strcmp(argv[1], "spin") == 0) {
		SPIN(100);
		return 0;
	}
	mark(values, 0);
	if (fork() == 0)
		mark(values, 1);
	wait(NULL);
	return 0;
}
