/* Requests for uprobes and kprobes, which name functions. */
#include "base/nearest.h"
#include "probe/plan/chooser.h"
#include "probe/plan/command_files.h"
#include "probe/return_type.h"

/* A bare name may be that of one of the command's libraries, or of a program on PATH. */
static struct path locate_file(const struct chooser *chooser, const char *name)
{
	struct path path = path_printf("%s", name), real;

	if (!strchr(name, '/') && access(name, F_OK) != 0) {
		vec_each (file, &chooser->command_files)
			if (starts_with(path_base(*file), name) &&
			    strchr(".-", path_base(*file)[strlen(name)]))
				return path_printf("%s", *file);
		path = command_locate(name);
	}
	return realpath(path.text, real.text) ? real : path_printf("%s", name);
}

static bool refuse_function(struct chooser *chooser, const struct open_file *file, const char *glob,
			    struct error *err)
{
	struct nearest nearest = { .typed = glob };

	scan_functions(&file->elf, file->path, "*", &chooser->found);
	vec_each (site, &chooser->found)
		nearest_offer(&nearest, site->name);
	if (nearest.best)
		return fail(err, "%s has no function %s; did you mean %s?", file->path, glob,
			    nearest.best);
	return fail(
		err,
		"%s has no function %s; one that is inlined, stripped or an IFUNC cannot be probed by name",
		file->path, glob);
}

/* A program's entry was never called, and the second of two returns would find no probe. */
static bool returns_once(const struct open_file *file, const struct probe_site *site)
{
	static const char *const twice[] = { "setjmp", "sigsetjmp", "vfork", "getcontext",
					     "swapcontext" };

	for (size_t i = 0; i < ARRAY_SIZE(twice); i++)
		if (streq(site->name + strspn(site->name, "_"), twice[i]))
			return false;
	return site->address != file->elf.header.e_entry;
}

static bool choose_returns(struct chooser *chooser, const struct request *request,
			   const struct open_file *file, struct error *err)
{
	AUTO(return_types_close) struct return_types types;

	return_types_open(&types, &file->elf, file->fd);
	vec_each (entry, &chooser->found) {
		struct path arguments = return_arguments(return_types_find(&types, entry->address));
		struct probe_site site = *entry;

		site.kind = PROBE_URETPROBE;
		site.provider = "uretprobe";
		site.arguments = arguments.text;
		if (returns_once(file, entry)) {
			if (!chooser_add(chooser, request, site, err))
				return false;
		} else if (chooser->found.len == 1) {
			return fail(err, "a probe on the return of %s would crash the program",
				    site.name);
		}
	}
	return true;
}

bool choose_functions(struct chooser *chooser, const struct request *request, struct error *err)
{
	const char *glob = strchr(request->text, ':') + 1;
	struct path name = path_printf("%.*s", (int)(glob - 1 - request->text), request->text);
	const struct open_file *file;

	if ((!strchr(name.text, '/') && !chooser_know_command(chooser, err)) ||
	    !(file = chooser_open(chooser, locate_file(chooser, name.text).text, err)))
		return false;
	if (!scan_functions(&file->elf, file->path, glob, &chooser->found))
		return fail_memory(err);
	if (!chooser->found.len)
		return refuse_function(chooser, file, glob, err);
	if (request->kind == REQUEST_URETPROBE)
		return choose_returns(chooser, request, file, err);
	vec_each (site, &chooser->found)
		if (!chooser_add(chooser, request, *site, err))
			return false;
	return true;
}

bool choose_kernel_function(struct chooser *chooser, const struct request *request,
			    struct error *err)
{
	const char *colon = strchr(request->text, ':');
	const char *function = colon ? colon + 1 : request->text;
	struct path module =
		path_printf("%.*s", colon ? (int)(colon - request->text) : 0, request->text);
	bool is_return = request->kind == REQUEST_KRETPROBE;
	struct path arguments =
		is_return ? return_arguments(kernel_return_type(module.text, function)) :
			    (struct path){ .text = "" };

	return chooser_add(chooser, request,
			   (struct probe_site){ .kind = is_return ? PROBE_KRETPROBE : PROBE_KPROBE,
						.provider = is_return ? "kretprobe" : "kprobe",
						.name = function,
						.path = request->text,
						.arguments = arguments.text },
			   err);
}
