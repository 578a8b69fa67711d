#include "reader/views/archive/archive.h"

#include "base/output.h"
#include "base/text.h"
#include "reader/profile/binaries.h"
#include "reader/profile/naming.h"
#include "reader/trace/rewrite.h"
#include "reader/views/archive/contents.h"

struct archiver {
	const struct archive_options *options;
	const struct read_options *reading;
	const struct listener *listener;
	struct archive_summary *summary;
	struct output output;
	struct packer packer;
};

static void archiver_free(struct archiver *archiver)
{
	output_close(&archiver->output);
	packer_free(&archiver->packer);
}

static void review(const struct archiver *archiver, const struct trace *trace)
{
	AUTO(buffer_free) struct buffer bare = {};

	vec_each (each, &trace->binaries) {
		const struct binary *binary = *each;

		if (!binary->sites.len || binary->dso->binary != binary)
			continue;
		archiver->summary->missing += binary_is_missing(binary);
		if (resolution_path(&binary->resolution) && !binary->resolution.has_dwarf)
			buffer_printf(&bare, "%s%s", bare.len ? ", " : "", binary->dso->name);
	}
	if (bare.len)
		tell_note(archiver->listener, "no debug information, and so no lines, for %s",
			  buffer_text(&bare));
}

static void tell_incomplete(const struct archiver *archiver, const struct trace *trace)
{
	vec_each (origin, &trace->origins)
		if (origin->damaged || origin->unfinished)
			tell_warning(archiver->listener,
				     "%s is %s, and the result has the same gaps", origin->file,
				     origin->damaged ? "damaged" : "unfinished");
	if (trace->damaged || !trace->decoded.finished)
		tell_warning(archiver->listener, "%s is %s, and its copy will have the same gaps",
			     trace->input.name, trace->damaged ? "damaged" : "unfinished");
}

static bool is_refused(const struct archiver *archiver)
{
	const struct archive_summary *summary = archiver->summary;

	return (summary->missing || summary->has_only_withheld_sources) &&
	       !archiver->options->allow_missing;
}

static bool copy_trace(const struct archiver *archiver, const struct trace *trace,
		       struct error *err)
{
	lseek(trace->input.fd, 0, SEEK_SET);
	return copy_stream(trace->input.fd, archiver->output.draft.fd) ||
	       fail_errno(err, "cannot write %s", archiver->options->output);
}

/* A hole costs nothing where it is, and its whole size in a bundle or a pipe. */
static bool drop_holes(struct trace *trace, struct error *err)
{
	AUTO_CLOSE int copy = -1;

	if (!trace->damaged || !file_has_hole(trace->input.fd))
		return true;
	if (!scratch_open(&copy, err) ||
	    !trace_rewrite(trace, copy, &(struct rewrite_hooks){}, err))
		return false;
	close_fd(&trace->input.fd);
	trace->input.fd = take_fd(&copy);
	return true;
}

static bool is_all_local(const struct profile *profile)
{
	vec_each (binary, &profile->trace.binaries)
		if ((*binary)->sites.len && (*binary)->dso->binary == *binary &&
		    !binary_is_missing(*binary) &&
		    dso_owner(profile, (*binary)->dso) == OWNER_UNKNOWN)
			return false;
	return trace_is_local(profile->trace.input.fd);
}

static bool write_symbols_only(const struct archiver *archiver, struct profile *profile,
			       struct error *err)
{
	if (!profile_write_embedded(profile, archiver->output.draft.fd, err))
		return false;
	if (is_all_local(profile))
		trace_mark_as_local(archiver->output.draft.fd);
	return true;
}

/* The paths become one trace. */
static bool add_trace(struct archiver *archiver, const struct strings *paths, struct error *err)
{
	const struct archive_options *options = archiver->options;
	struct archive_summary *summary = archiver->summary;
	AUTO(profile_free) struct profile profile = {};
	const struct trace *trace = &profile.trace;

	if (!profile_load_all(&profile, paths, archiver->reading, archiver->listener, err))
		return false;
	summary->origins += MAX(trace->origins.len, 1);
	summary->hosts += MAX(trace->hosts.len, 1);
	summary->is_bundle = options->is_merge ? trace->input.is_bundle ||
							 ends_with(options->output, ".tar.zst") :
						 !options->symbols_only;
	tell_incomplete(archiver, trace);
	if (!options->symbols_only && !drop_holes(&profile.trace, err))
		return false;
	if (options->is_merge && !summary->is_bundle)
		return copy_trace(archiver, trace, err);
	if (!profile_name(&profile, NAMING_LINES, err))
		return false;
	review(archiver, trace);
	if (is_refused(archiver))
		return true;
	if (options->symbols_only)
		return write_symbols_only(archiver, &profile, err);
	return packer_add_profile(&archiver->packer, &profile, err) &&
	       (!options->with_sources ||
		packer_add_sources(&archiver->packer, &profile, &options->source_directories, err));
}

static bool add_traces(struct archiver *archiver, struct error *err)
{
	const struct archive_options *options = archiver->options;

	vec_each (path, &options->traces)
		if (input_is_output(*path, options->output))
			return fail(err, "the output would replace %s", *path);
	if (options->is_merge || options->symbols_only)
		return add_trace(archiver, &options->traces, err);
	vec_each (path, &options->traces)
		if (!add_trace(archiver, &(struct strings){ .at = path, .len = 1 }, err))
			return false;
	return true;
}

bool archive_write(const struct archive_options *options, const struct read_options *reading,
		   const struct listener *listener, struct archive_summary *summary,
		   struct error *err)
{
	struct read_options sharing = *reading;
	AUTO(archiver_free)
	struct archiver archiver = {
		.options = options, .reading = &sharing, .listener = listener, .summary = summary
	};
	struct stat status;

	sharing.resolve.will_share = sharing.ignores_cpus = true;
	sharing.shows_interpreter = true; /* whoever gets the result may ask for it */
	*summary = (struct archive_summary){};
	if (!output_open(&archiver.output, options->output, err) || !add_traces(&archiver, err))
		return false;
	summary->has_only_withheld_sources =
		archiver.packer.withheld && !archiver.packer.sources.len;
	if (is_refused(&archiver))
		return true;
	if (summary->is_bundle &&
	    !packer_write(&archiver.packer, archiver.output.draft.fd, listener, err))
		return fail_within(err, "%s", options->output);
	vec_each (member, &archiver.packer.manifest.members) {
		summary->files += member->kind == MEMBER_FILE;
		summary->sources += member->kind == MEMBER_SOURCE;
	}
	if (fstat(archiver.output.draft.fd, &status) == 0 && S_ISREG(status.st_mode))
		summary->size = status.st_size;
	if (!output_publish(&archiver.output, OUTPUT_REPLACE, err))
		return false;
	vec_each (source, &archiver.packer.sources) {
		text_put_line(options->listing, *source);
	}
	return true;
}
