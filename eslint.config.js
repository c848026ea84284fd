import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

export default defineConfig(
  globalIgnores(['dist', '**/build']),
  js.configs.recommended,
  {
    files: ['**/*.{js,mjs,cjs}'],
    languageOptions: { globals: { ...globals.nodeBuiltin, gc: 'readonly' } },
  },
  {
    files: ['lib/**/*.{ts,cts}'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/no-floating-promises': 'error',
      // An abort rejects with the signal's reason, which can be anything.
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
      // A method that returns a promise is async so that it rejects and never throws.
      '@typescript-eslint/require-await': 'off',
      '@typescript-eslint/no-require-imports': ['error', { allowAsImport: true }],
    },
  },
);
