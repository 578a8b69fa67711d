#include "recorder/runtimes/jit/engine.h"

enum engine engine_of(const struct process *process)
{
	vec_each (region, &process->regions) {
		const char *name = path_base(region->object->record.path);

		if (streq(name, "libjvm.so"))
			return ENGINE_JVM;
		if (streq(name, "node") || streq(name, "nodejs") || starts_with(name, "libnode.so"))
			return ENGINE_NODE;
		if (streq(name, "libcoreclr.so"))
			return ENGINE_DOTNET;
	}
	return ENGINE_OTHER;
}

struct path engine_explain(enum engine engine, const struct jit_process *code, bool lacks_all)
{
	static const char *const remedies[] = {
		[ENGINE_OTHER] = "have its runtime write /tmp/perf-PID.map or a jitdump",
		[ENGINE_NODE] = "run node with --perf-basic-prof",
		[ENGINE_DOTNET] = "run it with DOTNET_PerfMapEnabled=1",
		[ENGINE_JVM] =
			("run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, "
			 "or run `jcmd PID Compiler.perfmap` before the recording ends"),
	};
	const struct code_log *log = jit_process_log(code, 0);

	if (code->dump.trouble)
		return path_printf("JIT code stays addresses, as a jitdump %s", code->dump.trouble);
	if (log->trouble)
		return path_printf("JIT code stays addresses, as /tmp/perf-%u.map %s",
				   code->nsinfo.inner_pid, log->trouble);
	if (log->offset < log->size || (code->dump.fd >= 0 && !code->dump.offset))
		return path_printf(
			"JIT code stays addresses, as its runtime had not written out the "
			"end of its %s%s",
			code->dump.fd >= 0 ? "jitdump" : "perf map",
			engine == ENGINE_NODE ? "; --perf-basic-prof holds nothing back" : "");
	if (log->has_garbled_lines)
		return path_printf("JIT code stays addresses, and /tmp/perf-%u.map has lines that "
				   "are not 'START SIZE NAME' with numbers in hexadecimal",
				   code->nsinfo.inner_pid);
	if (lacks_all)
		return path_printf("JIT code has no names; to get them, %s", remedies[engine]);
	return (struct path){ .text = "" };
}
