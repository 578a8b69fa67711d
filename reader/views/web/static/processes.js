// The timeline's lanes of processes. A canvas has no room for thousands, so the longest in sight
// have one each, and the rest share one until the time is magnified.

const MOST_PROCESS_LANES = 200;

/** @param {Process} process */
const startOf = ([, , , programs]) => programs[0][0];

/** @param {Process} process */
const endOf = ([, , , programs]) =>
    programs[programs.length - 1][0] + programs[programs.length - 1][1];

/**
 * @param {string} name
 * @param {Process[]} processes
 * @returns {Lane}
 */
function processLane(name, processes) {
    /** @type {{spans: Span[], details: string[]}} */
    const {spans, details} = {spans: [], details: []};
    const parts = processes.flatMap(
        ([, pid, host, programs]) => programs.map(program => ({pid, host, program})));
    parts.sort((a, b) => a.program[0] - b.program[0]);
    for (const {pid, host, program: [time, length, command, cpu]} of parts) {
        spans.push([time, -1, command, length, false]);
        details.push(`${host && `${host}: `}process ${pid}` +
            (cpu ? `, ${sayDuration(cpu)} of CPU time` : ''));
    }
    return spanLane(name, spans, index => details[index]);
}

/**
 * @param {ProfileData} data
 * @param {boolean[]} threads
 * @param {Scale} scale
 */
function processLanes(data, threads, {from, to}) {
    const owners = new Set(
        data.threads.filter((_, at) => threads[at]).map(([, pid, , host]) => `${pid} ${host}`));
    const takesAll = threads.every(Boolean);
    const seen = data.processes.filter(each => startOf(each) <= to && endOf(each) >= from &&
            (takesAll || owners.has(`${each[1]} ${each[2]}`)));
    seen.sort((a, b) => endOf(b) - startOf(b) - (endOf(a) - startOf(a)));
    const rest = seen.splice(MOST_PROCESS_LANES);
    const lanes =
        seen.sort((a, b) => startOf(a) - startOf(b)).map(each => processLane(each[0], [each]));
    const name = `${sayCount(rest.length)} shorter process${rest.length > 1 ? 'es' : ''}`;
    return rest.length ? [processLane(name, rest), ...lanes] : lanes;
}
