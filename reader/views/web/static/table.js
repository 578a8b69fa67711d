// A table that sorts by any column, and makes its rows only as they are asked for.

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {number} [width] In ems; the others share the rest.
 * @property {boolean} [isNumber]
 * @property {(row: Row) => number|string} key
 * @property {(row: Row) => HTMLElement} cell
 */

const FIRST_ROWS = 40;

/** @param {string} text */
function numberCell(text) {
    return make('td', 'number', text);
}

/**
 * @param {string} name
 * @param {string} remark
 */
function nameCell(name, remark) {
    const button = make('button', '', name);
    const cell = make('td', '', button, make('small', '', remark && ` ${remark}`));
    button.addEventListener('click', () => searchFor(name));
    cell.title = name;
    return cell;
}

/** @template Row */
class Table {
    /**
	 * @param {string} id
	 * @param {Column<Row>[]} columns
	 * @param {Column<Row>} [sortedBy] Without it, rows stay in the order that they came in.
	 */
    constructor(id, columns, sortedBy) {
        this.columns = columns;
        this.sortedBy = sortedBy;
        this.isDescending = true;
        /** @type {Row[]} */
        this.rows = [];
        this.limit = FIRST_ROWS;
        this.heads = columns.map(column => this.makeHead(column));
        this.body = make('tbody', '');
        this.more = make('button', '');
        this.more.addEventListener('click', () => {
            const next = this.limit;
            this.limit = 5 * this.limit + FIRST_ROWS;
            this.fill();
            this.body.children[next].getElementsByTagName('button')[0].focus();
        });
        const head = make('thead', '', make('tr', '', ...this.heads));
        byId(id).replaceChildren(make('table', '', head, this.body), this.more);
    }

    /** @param {Column<Row>} column */
    makeHead(column) {
        const button = make('button', '', column.title);
        const head = make('th', column.isNumber ? 'number' : '', button);
        head.style.width = column.width ? `${column.width}em` : '';
        button.addEventListener('click', () => {
            this.isDescending =
                column === this.sortedBy ? !this.isDescending : Boolean(column.isNumber);
            this.sortedBy = column;
            this.fill();
        });
        return head;
    }

    /**
	 * @param {Row[]} rows
	 * @param {number} [limit] How many are shown at first.
	 */
    show(rows, limit = FIRST_ROWS) {
        this.rows = rows;
        this.limit = limit;
        this.fill();
    }

    /**
	 * @param {number} column
	 * @param {string} title
	 */
    retitle(column, title) {
        this.heads[column].children[0].textContent = title;
    }

    fill() {
        const {sortedBy, rows} = this;
        const sign = this.isDescending ? -1 : 1;
        if (sortedBy) {
            const key = sortedBy.key;
            rows.sort((a, b) => sign * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
        }
        this.heads.forEach((head, index) => {
            head.removeAttribute('aria-sort');
            if (this.columns[index] === sortedBy)
                head.setAttribute('aria-sort', sign < 0 ? 'descending' : 'ascending');
        });
        this.body.replaceChildren();
        for (const row of rows.slice(0, this.limit))
            this.body.append(make('tr', '', ...this.columns.map(each => each.cell(row))));
        this.more.hidden = rows.length <= this.limit;
        this.more.textContent = `Show more of ${sayMany(rows.length, 'row')}`;
    }
}
