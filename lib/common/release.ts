/** The version in package.json, which a bundler may leave behind. A test keeps the two equal. */
export const RELEASE = '0.2.0';

/** Orders releases by their numbers. A prerelease, such as 1.0.0-rc.1, comes before its release. */
export function isOlder(one: string, other: string): boolean {
  const key = (release: string) =>
    release.replace(/^[\d.]+/, (numbers) => numbers + (numbers === release ? 'z' : 'a'));
  return key(one).localeCompare(key(other), 'en', { numeric: true }) < 0;
}
