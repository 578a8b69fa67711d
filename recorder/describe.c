#include "recorder/describe.h"

#include <sys/utsname.h>

/* Only the head of the file is read: the kernel measures each CPU that it lists. */
static struct path cpu_model(void)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	struct path model = { .text = "" };
	char line[256];

	while (file && !model.text[0] && fgets(line, sizeof(line), file) && line[0] != '\n') {
		const char *value = strstr(line, ": ");

		if (value && (starts_with(line, "model name") || starts_with(line, "CPU part")))
			model = path_printf("%.*s", (int)strcspn(value + 2, "\n"), value + 2);
	}
	if (file)
		fclose(file);
	return model;
}

bool describe_recording(struct sink *sink, char *const *argv, struct error *err)
{
	struct path model = cpu_model(), directory;
	struct utsname system = {};
	struct record records[] = {
		{ .type = RECORD_HOST,
		  .host = { .name = system.nodename,
			    .kernel = system.release,
			    .machine = system.machine,
			    .cpu_model = model.text,
			    .cpus = sysconf(_SC_NPROCESSORS_ONLN) } },
		{ .type = RECORD_COMMAND,
		  .command = { .argv = { .at = (const char **)argv },
			       .directory = directory.text,
			       .producer = PACKAGE_STRING } },
		{ .type = RECORD_CLOCK,
		  .clock = { .name = "monotonic",
			     .time = monotonic_ns(),
			     .realtime_ns = (int64_t)clock_ns(CLOCK_REALTIME) } },
	};

	uname(&system);
	if (!getcwd(directory.text, sizeof(directory.text)))
		directory.text[0] = '\0';
	while (argv[records[1].command.argv.len])
		records[1].command.argv.len++;
	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		if (!sink_record(sink, &records[i], err))
			return false;
	return true;
}
