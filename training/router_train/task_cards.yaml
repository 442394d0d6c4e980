# Model descriptions for each task type of the starter set, in the ways that operators write them.
chat:
  - Friendly model for greetings, small talk and casual conversation
  - "Lightweight chat assistant. Capabilities: chat, smalltalk"
  - Keeps people company and replies to hellos, thanks and goodbyes
  - Quick conversational replies
  - "Social companion with a warm tone. Capabilities: conversation, banter"
support:
  - Customer support agent for orders, refunds, accounts and billing
  - "Help desk model. Capabilities: customer_service, troubleshooting, faq"
  - Answers complaints and how-do-I questions about a product
  - Handles service tickets, deliveries and login trouble
  - First-line assistant for customers who have a problem
factual:
  - General knowledge model for history, geography and culture
  - "Answers factual questions. Capabilities: simple_qa, trivia, knowledge"
  - Encyclopaedic question answering about people, places and events
  - Explains who, what, when and why
  - Reference assistant for facts and definitions
advice:
  - Personal advice on relationships, careers and everyday decisions
  - "Life coach. Capabilities: advice, recommendations, wellbeing"
  - Helps people decide what to do in a tricky situation
  - Practical tips for home, family and work
  - Empathetic guidance and suggestions
extraction:
  - Extracts fields, names, dates and amounts from text into JSON
  - "Structured output model. Capabilities: extraction, parsing, json"
  - Pulls entities and tables out of documents
  - Turns unstructured messages into records
  - Information extraction from invoices, emails and forms
classification:
  - Classifies text by sentiment, topic or intent
  - "Labelling model. Capabilities: classification, moderation, tagging"
  - Sorts messages into given categories
  - Decides which label fits a review or a ticket
  - Spam detection and triage
rewriting:
  - Rewrites, proofreads and changes the tone of text
  - "Editor. Capabilities: paraphrasing, grammar, style"
  - Makes a draft shorter, clearer or more polite
  - Fixes spelling and wording
  - Copy-editing and rephrasing
translation:
  - Translates between languages
  - "Multilingual translator. Capabilities: translation, localization"
  - Renders text in Spanish, French, German, Chinese, Japanese and more
  - Says how to put a phrase in another language
  - Machine translation that keeps idiom and register
summarization:
  - Summarises documents, threads and meeting notes
  - "Condenses long text. Capabilities: summarization, key_points"
  - Gives the gist of an article in a few lines
  - Writes digests, abstracts and recaps
  - Boils a transcript down to bullet points
writing:
  - Drafts emails, letters, posts and reports
  - "Business writing assistant. Capabilities: drafting, copywriting, marketing"
  - Composes announcements, cover letters and product copy
  - Professional documents written from a brief
  - Produces essays, speeches and articles
creative:
  - Creative writing of stories, poems and song lyrics
  - "Imaginative model. Capabilities: fiction, poetry, roleplay, brainstorming"
  - Invents characters, jokes, names and plots
  - Storyteller and poet
  - Playful verse and world-building
code:
  - Writes code in Python, JavaScript, Go, Rust and other languages
  - "Programming model. Capabilities: code_generation, algorithms, refactoring"
  - Software engineering, APIs and system design
  - Implements functions, classes and scripts
  - Coding assistant for developers
debugging:
  - Finds and fixes bugs from errors and stack traces
  - "Debugger. Capabilities: debugging, code_review, logs"
  - Explains why a program crashes or gives the wrong output
  - Diagnoses failing builds, tests and deployments
  - Root-causes exceptions, leaks and race conditions
data:
  - SQL queries, spreadsheets and data frames
  - "Data analyst. Capabilities: sql, excel, pandas, statistics"
  - Cleans, joins and aggregates tables
  - Database and dashboard helper
  - Formulas, pivots and metrics for data science
maths:
  - Solves mathematics, from arithmetic to proofs
  - "Maths specialist. Capabilities: math, algebra, calculus, probability"
  - Works out equations and word problems step by step
  - Numerical calculation and geometry
  - Theorem proving and number theory
logic:
  - Logical reasoning, puzzles and deduction
  - "Reasoning model. Capabilities: logic, riddles, multi_step_reasoning"
  - Checks whether an argument is valid
  - Solves brain teasers and constraint problems
  - Careful inference from given premises
science:
  - Physics, chemistry, biology and engineering
  - "Scientific expert. Capabilities: science, stem, research"
  - Explains natural phenomena and experiments
  - Laboratory and technical calculations
  - Questions about molecules, cells, circuits and the cosmos
medicine:
  - Medical knowledge of symptoms, diagnoses and drugs
  - "Clinical model. Capabilities: medicine, health, pharmacology"
  - Supports doctors and nurses with patient care
  - Health questions, doses and test results
  - Biomedical assistant for treatment decisions
law:
  - Legal questions about contracts, rights and regulation
  - "Legal assistant. Capabilities: law, compliance, contract_review"
  - Interprets statutes, clauses and case law
  - Counsel on disputes, liability and courts
  - Tenancy, employment and intellectual property rules
finance:
  - Finance, accounting, tax and investment
  - "Financial analyst. Capabilities: finance, valuation, budgeting"
  - Loans, savings, pensions and markets
  - Balance sheets, cash flow and pricing
  - Money and banking questions
analysis:
  - In-depth analysis of business problems and trade-offs
  - "Strategy consultant. Capabilities: analysis, critique, comparison"
  - Weighs evidence and evaluates options
  - Interprets results and finds the flaws in a claim
  - Research and critical assessment
planning:
  - Plans trips, schedules, meals and projects
  - "Organiser. Capabilities: planning, itineraries, scheduling"
  - Builds timetables and checklists that fit constraints
  - Travel and event preparation
  - Step-by-step roadmaps and routines
