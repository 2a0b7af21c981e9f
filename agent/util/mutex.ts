/** Work that may be asked for at any time, and is done one piece after another. */
export class Mutex {
  private last: Promise<unknown> = Promise.resolve();

  take<T>(work: () => Promise<T>): Promise<T> {
    const result = this.last.then(work);
    this.last = result.catch(() => {});
    return result;
  }

  /** Resolves when all that has been asked for so far has ended, well or not. */
  async idle(): Promise<void> {
    await this.last;
  }
}
