// Elements, numbers as people write them, colours and canvases.

/** @param {string} id */
function byId(id) {
    return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function inputById(id) {
    return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Strings become text nodes: no name is ever parsed as markup.
 * @param {string} tag
 * @param {string} className
 * @param {(string|Node)[]} children
 */
function make(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className)
        element.className = className;
    element.append(...children);
    return element;
}

/**
 * It keeps the focus, which a button that is really disabled would drop.
 * @param {string} id
 * @param {boolean} isEnabled
 */
function enable(id, isEnabled) {
    byId(id).setAttribute('aria-disabled', String(!isEnabled));
}

/** @param {KeyboardEvent} event Whether it is the browser's to handle. */
function isShortcut(event) {
    return event.ctrlKey || event.metaKey || event.altKey;
}

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** @param {number} count */
function sayCount(count) {
    return String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',');
}

/** @type {(count: number, noun: string) => string} */
const sayMany = (count, noun) => `${sayCount(count)} ${noun}${count === 1 ? '' : 's'}`;

/** @param {number} ns */
function sayDuration(ns) {
    let unit = 0;
    for (; ns >= 999.5 && unit < 3; unit++)
        ns /= 1000;
    const decimals = unit ? Number(ns < 99.95) + Number(ns < 9.995) : 0;
    return `${ns.toFixed(decimals)} ${['ns', 'µs', 'ms', 's'][ns ? unit : 3]}`;
}

/** @param {number} bytes */
function saySize(bytes) {
    let unit = 0;
    for (; bytes >= 1023.95 && unit < 4; unit++)
        bytes /= 1024;
    return `${bytes.toFixed(unit ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][unit]}`;
}

/** @type {(part: number, whole: number) => string} */
const sayShare = (part, whole) => `${(whole ? 100 * part / whole : 0).toFixed(2)}%`;

/** @param {Notices} notices */
function showNotices(notices) {
    byId('notices').replaceChildren(...notices.warnings.map(text => make('li', 'warning', text)),
        ...notices.notes.map(text => make('li', 'note', text)));
}

/** @type {(title: string, facts: string[]) => void} */
const showHeading = (title, facts) => {
    document.title = `${title} – tr`;
    byId('title').textContent = byId('title').title = title;
    byId('facts').textContent = facts.filter(Boolean).join(' · ');
};

/**
 * @param {string} id
 * @param {[color: string, meaning: string][]} entries
 */
function showLegend(id, entries) {
    byId(id).replaceChildren(...entries.map(([color, meaning]) => {
        const swatch = make('i', '');
        swatch.style.background = color;
        return make('li', '', swatch, meaning);
    }));
}

/**
 * @param {string[]} lines None hides it.
 * @param {MouseEvent} [event]
 */
function showTip(lines, event) {
    const tip = byId('tip');
    tip.hidden = !lines.length;
    if (!event || tip.hidden)
        return;
    tip.replaceChildren(...lines.map(line => make('div', '', line.slice(0, 1000))));
    tip.style.left = '0';
    const below = event.clientY + 18;
    const fits = below + tip.offsetHeight < innerHeight;
    tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 24)}px`;
    tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 10}px`;
}

function isDark() {
    return document.documentElement.classList.contains('dark');
}

/** @param {string} name Of a variable in the style sheet. */
function styled(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * A fill on which the theme's text can be read.
 * @param {number} hue
 * @param {number} strength From 0, which is grey, to 1.
 * @param {number} [shift] A few percent of lightness.
 */
function tint(hue, strength, shift = 0) {
    return isDark() ? `hsl(${hue} ${56 * strength}% ${27 + 7 * strength - shift}%)` :
                      `hsl(${hue} ${88 * strength}% ${86 - 15 * strength + shift}%)`;
}

/**
 * Clears a canvas, and scales it to the screen's pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 */
function freshPen(canvas, height) {
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
    canvas.style.height = `${height}px`;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${styled('mono')}`;
    pen.textBaseline = 'middle';
    return pen;
}

/**
 * Writes as much of the text as fits. The font has one width.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} width
 */
function drawLabel(pen, text, x, y, width) {
    const room = width > 18 ? Math.floor(width / pen.measureText('m').width) : 0;
    if (room)
        pen.fillText(text.length <= room ? text : `${text.slice(0, room - 1)}…`, x, y, width);
}

/**
 * A regular expression, or plain text if it is not one. Capitals make it heed case.
 * @param {string} text
 * @returns {?(name: string) => boolean} Null if there is nothing to look for.
 */
function matcherFor(text) {
    if (!text)
        return null;
    try {
        const pattern = new RegExp(text, /[A-Z]/.test(text) ? '' : 'i');
        return name => name.includes(text) || pattern.test(name);
    } catch (notAPattern) {
        return name => name.toLowerCase().includes(text.toLowerCase());
    }
}

/** @param {string} name */
function searchFor(name) {
    const search = inputById('search');
    const pattern = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
    search.value = search.value === pattern ? '' : pattern;
    search.dispatchEvent(new Event('input'));
    byId('flame').focus();
    search.scrollIntoView({block: 'nearest'});
}
