const { configs } = require("@eslint/js");

// The Dataform runtime's files are joined into one script, and so are the page's. `tsc` checks the names that they share.
module.exports = [
  configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
  },
  { files: ["tests/**/*.cjs"], languageOptions: { globals: { process: "readonly", __dirname: "readonly" } } },
];
